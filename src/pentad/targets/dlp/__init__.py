"""A deep-learning processor in the line of DianNao and Cambricon, with its compiler and its simulator.

chip, chip_file, presets/                  what a chip is made of
isa, encoding, assembly                    its instructions, as words and as text
codegen: lowering, slots, allocation       from the tile IR to instructions
translation, launch, core, execute/        run them, which gives values and a trace
timing, offchip, matrix                    turn a trace into cycles
"""
