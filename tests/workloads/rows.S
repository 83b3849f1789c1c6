/* Three million unwind rows. The first and the last function call their argument. */
    .text

    .macro function name
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    .rept 1000
    push %rax
    .cfi_adjust_cfa_offset 8
    pop %rax
    .cfi_adjust_cfa_offset -8
    .endr
    sub $40, %rsp
    .cfi_adjust_cfa_offset 40
    call *%rdi
    add $40, %rsp
    .cfi_adjust_cfa_offset -40
    ret
    .cfi_endproc
    .size \name, . - \name
    .endm

    .macro filler
    function filler\@
    .endm

    function first
    .rept 1500
    filler
    .endr
    function last

    .section .note.GNU-stack, "", @progbits
