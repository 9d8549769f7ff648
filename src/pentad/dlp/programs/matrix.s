// out = a @ b in one matrix instruction.
.array a float32 32 32
.array b float32 32 32
.array out float32 32 32

    SMOVE           $0, 0               // Of a in NRAM, and of b in WRAM.
    SMOVE           $1, 4096            // Of out in NRAM.
    SMOVE           $2, 32
    SMOVE           $3, 1024
    SGET            $4, a
    VLOAD.float32   [$0], $3, dram[$4]
    SGET            $4, b
    MLOAD.float32   wram[$0], $3, dram[$4]
    MMM.float32     [$1], [$0], wram[$0], $2, $2, $2, $0
    SGET            $4, out
    VSTORE.float32  dram[$4], $3, [$1]
