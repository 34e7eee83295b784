package verbs

import "mpistuck/verbs/internal/words"

// OpcodeName is what a WorkRequest calls an ibv_wr_opcode.
func OpcodeName(opcode uint32) string { return words.Opcodes.Of(opcode) }
