// out = a @ b in vector instructions: each element of a scales a row of b.
.array a float32 32 32
.array b float32 32 32
.array out float32 32 32

    SMOVE           $0, 0               // Of a in NRAM. A row takes 128 bytes.
    SMOVE           $1, 4096            // Of b.
    SMOVE           $2, 8192            // Of out.
    SMOVE           $3, 1024
    SGET            $4, a
    VLOAD.float32   [$0], $3, dram[$4]
    SGET            $4, b
    VLOAD.float32   [$1], $3, dram[$4]
    VMOVE.float32   [$2], $3, $0
    SMOVE           $4, 32
    SMOVE           $5, $2              // Walks over the rows of out.
row:
    SMOVE           $6, $1              // Walks over the rows of b.
term:
    SLOAD.float32   $7, [$0]
    VFMA.float32    [$5], $4, $7, [$6], [$5]
    SADD.int32      $0, $0, 4
    SADD.int32      $6, $6, 128
    SLT.int32       $8, $6, $2
    CB              $8, term
    SADD.int32      $5, $5, 128
    SLT.int32       $8, $0, $1
    CB              $8, row
    SGET            $4, out
    VSTORE.float32  dram[$4], $3, [$2]
