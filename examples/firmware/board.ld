/* The tightly coupled memories of Arm's MPS3 board with the AN547 image. */
MEMORY {
  ITCM : ORIGIN = 0x00000000, LENGTH = 512K
  DTCM : ORIGIN = 0x20000000, LENGTH = 512K
}
ENTRY(reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > ITCM
  .ARM.exidx : { *(.ARM.exidx*) } > ITCM
  .data : { data_start = .; *(.data*) data_end = .; } > DTCM AT > ITCM
  .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > DTCM
}

data_image = LOADADDR(.data);
end = bss_end;  /* printf's heap starts here */
stack_top = ORIGIN(DTCM) + LENGTH(DTCM);
