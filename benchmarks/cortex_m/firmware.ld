/* Both boards start from address 0, and have at least 16 KB of RAM at 0x20000000. There is no static data. */
stack_top = 0x20004000;
SECTIONS { .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } }
