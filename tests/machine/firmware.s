# The whole firmware of an emulated PC: it runs one kernel from the disk whenever it is resumed.
# processors.py lays out the disk, which is read to REQUEST.
        .intel_syntax noprefix
        .set ROM, 0xf0000
        .set TOP_TABLE, 0x1000
        .set GIGABYTES, 0x2000
        .set REQUEST, 0x100000
        .set DIRECTORY, REQUEST + 0x1000
        .set DISK, 0x1f0

        .code16
start:  mov dword ptr [TOP_TABLE], GIGABYTES + 3
        mov dword ptr [GIGABYTES], 0x83         # the first is mapped to itself
        mov dword ptr [GIGABYTES + 8], DIRECTORY + 3
        mov eax, TOP_TABLE
        mov cr3, eax
        mov eax, 1 << 5 | 1 << 9 | 1 << 18      # PAE, OSFXSR, OSXSAVE
        mov cr4, eax
        mov ecx, 0xc0000080                     # EFER
        rdmsr
        or eax, 1 << 8 | 1 << 11                # long mode, and pages that cannot be executed
        wrmsr
        lgdt cs:[segments - start]
        mov eax, 1 << 31 | 1 << 16 | 1 << 5 | 3 # paging, write protection, the FPU, protected mode
        mov cr0, eax
        .byte 0x66, 0xea                        # a far jump
        .long ROM + main - start
        .word 8

segments:
        .word 15                                # the unused first descriptor describes the table
        .long ROM + segments - start
        .word 0
        .quad 0x00209b0000000000

        .code64
main:   mov esp, 0x90000
        fninit
        xor ecx, ecx
        xor edx, edx
        mov eax, 0xe7                           # all state up to ZMM31
        xsetbv

serve:  xchg bx, bx                             # stops in the debugger
        mov edi, REQUEST
        xor ebx, ebx
read:   mov dx, DISK + 2                        # eight sectors, from the one numbered ebx
        mov al, 8
        out dx, al
        lea eax, [rbx + 0xe0000000 - (1 << 32)]
        .rept 4
        inc edx
        out dx, al
        shr eax, 8
        .endr
        inc edx
        mov al, 0x20
        out dx, al
sector: mov dx, DISK + 7
        in al, dx
        and al, 0x88                            # not busy, and has data
        cmp al, 0x08
        jne sector
        mov dx, DISK
        mov ecx, 128
        rep insd
        inc ebx
        test bl, 7
        jnz sector
        cmp rbx, [REQUEST]
        jb read

        mov rax, cr3
        mov cr3, rax
        # The loop keeps its state in the registers that a kernel must preserve.
        mov rbx, [REQUEST + 8]                  # code
        mov rbp, [REQUEST + 16]                 # buffers
        mov r12, [REQUEST + 24]                 # values
        mov r13, [REQUEST + 32]                 # scratch
        mov r14, [REQUEST + 40]                 # groups
        mov r15, [REQUEST + 48]                 # their end
group:  cmp r14, r15
        jae serve
        mov rdi, rbp
        mov rsi, r12
        mov rdx, r13
        mov rcx, r14
        call rbx
        add r14, 12
        jmp group

        .code16
        .org 0xfff0
        .byte 0xea
        .word 0, ROM >> 4
        .org 0x10000
