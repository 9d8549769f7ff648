"""A deep-learning processor in the line of DianNao and Cambricon, with its compiler and its simulator.

chip, chip_file, presets/                  what a chip is made of
isa, encoding, assembly                    its instructions, as words and as text
codegen: atomics, lowering, emitter        from the tile IR to instructions
         virtual, slots, allocation        and then their addresses and registers
device, programs, stages                   the device; programs in assembly; what `explain` shows
translation, launch, core, execute/        run instructions, which gives values and a `trace`
registers, memory, scoreboard, races       a core's numbers and bytes, and the order of its accesses
timing, offchip, matrix, figures           turn a trace into cycles
multiplier_table                           a user's own int8 products
"""
