/* QEMU loads each section where it runs and clears the rest, so start-up copies nothing. */
INCLUDE regions.ld
ENTRY(on_reset)

stack_floor = ORIGIN(STACK);
stack_ceiling = ORIGIN(STACK) + LENGTH(STACK);

SECTIONS {
  .vectors : { KEEP(*(.vectors)) } > VECTORS
  .marks : { KEEP(*(.marks)) } > CODE
  .harness : { *-harness.c.o(.text .text.* .rodata .rodata.*) } > CODE
  /* From here on, all is the model's, or library code that it calls. */
  .text : { *(.text .text.*) } > CODE
  .rodata : {
    INCLUDE tables.ld
    *(.rodata .rodata.*)
  } > BULK
  .data : { *(.data .data.*) } > BULK
  /* On pages of its own: QEMU is slow to write to a page that was loaded with the image. */
  .bss (NOLOAD) : ALIGN(4096) { *(.bss .bss.* COMMON) } > BULK
  /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}
