"""What each instruction beyond the scalar ones does.

Its function takes the core, the instruction's position among those that the core has issued, the instruction, and the
numbers in its registers. It notes an event, and then moves or computes the data.
"""

from pentad.targets.dlp.execute import movement, products, vectors

FUNCTIONS = movement.FUNCTIONS | products.FUNCTIONS | vectors.FUNCTIONS
