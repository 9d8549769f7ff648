"""erf, by one formula for the whole range: a vector would pay for every piece of a piecewise fit."""

from pentad.ir.builder import Value
from pentad.ir.math.exponential import moderate_expm1
from pentad.ir.math.floats import at_most, copysign, fma, polynomial
from pentad.ir.types import float32, float64

# From here on, erf rounds to 1.
_LIMIT = {float32: 4, float64: 6}

# fmt: off
# -log(1 - erf(x)) = x + x P(x) for 0 <= x <= _LIMIT. Remez fits of degree 8 and 22, weighted for the
# relative error of erf, which is 2^-27 and 2^-53.
_EXPONENT = {
    float32: (
        0.12837917, 0.63661927, 0.102779284, -0.01916007, -0.00014447808, 0.001648108, -0.00062080333,
        0.00011378193, -8.768297e-06,
    ),
    float64: (
        0.12837916709551248, 0.6366197723676154, 0.10277260329984149, -0.019128446958050067,
        -0.0002091952905255557, 0.0016962109677628383, -0.0005901489147608735, 2.596226065089597e-05,
        6.427279144957994e-05, -2.929208634547388e-05, 2.7519968468551715e-06, 3.6120790007013388e-06,
        -2.4698473309184116e-06, 8.803336042800377e-07, -1.8803110507469e-07, 1.4106429218206188e-08,
        5.940815765627873e-09, -2.697612620134279e-09, 5.96159340917322e-10, -8.39528508819627e-11,
        7.647293503538004e-12, -4.1421134652611333e-13, 1.0186273987704718e-14,
    ),
}
# fmt: on


def erf(x: Value) -> Value:
    """1 - exp(-y), for a y that is smooth: it starts as 2x / sqrt(pi) and ends as x²."""
    size = at_most(abs(x), _LIMIT[x.dtype])
    y = fma(size, polynomial(size, _EXPONENT[x.dtype]), size)
    return copysign(moderate_expm1(-y), x)
