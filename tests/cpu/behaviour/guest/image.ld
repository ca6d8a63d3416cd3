/* The image is the guest's memory from address 0. runtime.S lays out its start. */
OUTPUT_FORMAT(binary)
SECTIONS
{
    .image 0 : {
        *(.fixed)
        *(.text)
        *(.rodata)
        . = ALIGN(8);
        cases_start = .;
        *(.cases)
        cases_end = .;
    }
    /DISCARD/ : { *(*) }
}
