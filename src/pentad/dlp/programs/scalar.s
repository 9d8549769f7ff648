// out = a @ b in scalar instructions, on operands in NRAM.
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
    SMOVE           $4, $2              // Walks over out.
row:
    SMOVE           $5, $1              // Walks along the first row of b.
column:
    SMOVE           $6, $0              // Walks along a row of a.
    SMOVE           $7, $5              // Walks down a column of b.
    SMOVE           $8, 0
term:
    SLOAD.float32   $9, [$6]
    SLOAD.float32   $10, [$7]
    SFMA.float32    $8, $9, $10, $8
    SADD.int32      $6, $6, 4
    SADD.int32      $7, $7, 128
    SLT.int32       $11, $7, $2
    CB              $11, term
    SSTORE.float32  [$4], $8
    SADD.int32      $4, $4, 4
    SADD.int32      $5, $5, 4
    SLT.int32       $11, $5, 4224
    CB              $11, column
    SMOVE           $0, $6
    SLT.int32       $11, $0, $1
    CB              $11, row
    SGET            $4, out
    VSTORE.float32  dram[$4], $3, [$2]
