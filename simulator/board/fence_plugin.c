// A QEMU plugin that ends the run when the model touches a forbidden byte. An MPU could not do
// that: it works in blocks of 32 bytes.
//
// fences.txt has the address where the model's code starts, and the first address and the length
// of the memory to watch; then the first and the last address + 1 of each fence. At a breach, the
// plugin writes breach.txt: whether it was a write, its address, and the instruction's.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "qemu_plugin.h"

static unsigned text_start, watched_start, watched_length;
static uint8_t* forbidden;  // a byte for each that is watched

static void check_access(unsigned core, uint32_t access, uint64_t address, void* pc) {
  (void)core;
  for (unsigned i = 0; i < 1u << qemu_plugin_mem_size_shift(access); ++i) {
    const unsigned offset = (unsigned)address + i - watched_start;
    if (offset >= watched_length || !forbidden[offset]) continue;
    FILE* file = fopen("breach.txt", "w");
    if (file) {
      fprintf(file, "%d %u %u\n", qemu_plugin_mem_is_store(access), watched_start + offset,
              (unsigned)(uintptr_t)pc);
      fclose(file);
    }
    _exit(1);
  }
}

static void watch_block(PluginId id, Translation* translation) {
  (void)id;
  if (qemu_plugin_tb_vaddr(translation) < text_start) return;
  for (size_t i = 0; i < qemu_plugin_tb_n_insns(translation); ++i) {
    GuestInstruction* instruction = qemu_plugin_tb_get_insn(translation, i);
    qemu_plugin_register_vcpu_mem_cb(instruction, check_access, kNoRegisters, kReadsAndWrites,
                                     (void*)(uintptr_t)qemu_plugin_insn_vaddr(instruction));
  }
}

int qemu_plugin_install(PluginId id, const void* info, int count, char** arguments) {
  (void)info, (void)count, (void)arguments;
  FILE* file = fopen("fences.txt", "r");
  if (!file || fscanf(file, "%u %u %u", &text_start, &watched_start, &watched_length) != 3 ||
      !(forbidden = calloc(watched_length, 1))) {
    return 1;
  }
  for (unsigned at = 0, end = 0; fscanf(file, "%u %u", &at, &end) == 2;) {
    for (; at < end; ++at) {
      if (at - watched_start < watched_length) forbidden[at - watched_start] = 1;
    }
  }
  fclose(file);
  qemu_plugin_register_vcpu_tb_trans_cb(id, watch_block);
  return 0;
}
