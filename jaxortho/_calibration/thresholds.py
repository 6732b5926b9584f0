"""Every number by which calibration changes an answer or a verdict, with its reason."""

# --- Patterns in the residuals. Each is judged by a z-score, and by its size: many rows make every flaw significant.

# Fewer rows than this, beyond one for each parameter, show no pattern.
LEAST_SPARE_ROWS = 8
# Below this mean square, the residuals are only rounding.
ROUNDING = 1e-4
# The z-score of a finding, before it is raised for the number of columns tried. About 1% of sound fits have any.
FINDING_Z = 3.3
# The z-score from which a cure is applied. It is lower, since a needless cure costs only a little precision.
CURE_Z = 2.4
# The scatter changes by this share for each standard deviation of a column.
UNEVEN_SCATTER = 0.08
# The bend's root mean square, in units of the noise.
BEND = 0.15
# The correlation of a bar's logarithm with a true value.
BARS_FOLLOW = 0.08
# The correlation of |e| with what the values leave of the bars. Bars from twenty repeats give about this.
BARS_DIFFER = 0.05
# How much of a row's noise its bar takes up: 0 if it follows the true value, and 1 if it follows the reading.
# A sigma that is a little off gives up to 0.2.
BARS_HOLD_NOISE, BARS_COMPUTED = 0.3, 0.6
# The factor by which the rows' scatter must differ from their bars to be named.
MISFIT = 1.25
# Rows within a quarter of the noise of y's extreme. Noise smooths any true edge: chance gives this once in 1,000 fits.
ROWS_AT_AN_EDGE = 12
# Outliers in x have distorted the fitted population once they raise its variance by this factor.
OUTLIERS_IN_X = 1.2

# --- The sandwich

# A row that alone fixes a parameter has leverage 1, and its residual of 0 would be scaled without bound.
MOST_LEVERAGE = 0.8
# A row with leverage h takes h (1.5 + 70 / rows) of its variance from the scatter's trend. On lognormal x with noise in
# proportion, that lifts coverage by two to three points at 30 and at 250 rows.
TREND_SHARE, TREND_ROWS = 1.5, 70.0
# The best line through a bend rests on the furthest rows, and on those that the sample lacks. It gets the tails of
# Student's t on as many rows as carry it, but no fewer than these.
LEAST_FREEDOM = 4.0
# No combination of parameters gets less than this share of the model's variance.
LEAST_FLOOR = 0.25

# --- Rows that decide the answer

# So many rows are tried together, as a few alike hide one another. The others must be three times as many.
MOST_DECIDING_ROWS = 5
# How far they move a parameter, in the other rows' standard errors. It is measured to first order, hence not 3.
DECIDING_MOVE = 2.5
# Rows that move sigma alone must raise its square by this factor, and move it by so many standard errors of Gaussian
# scatter. Heavy tails give a row that does less.
DECIDING_SCATTER, DECIDING_SCATTER_MOVE = 1.5, 15.0
# How far each lies from the others' fit, as a normal score. Noise that grows with x gives a few in a hundred
# samples a last row that moves the slope, but seldom one so far off.
DECIDING_DISTANCE = 5.0
# Far out in x, where the others' fit has this many times the variance of a row, less distance is enough. For a set, it
# is this times the square of its size.
FAR_OUT, FAR_OUT_DISTANCE = 10.0, 2.8

# --- The corrected equations

# Among many rows they are solved once the scores' root lies so many standard errors from the fit, or once the scores
# have a trend with the bars of this z-score.
DRIFT, DRIFT_Z = 0.5, 3.0
# Their two weightings disagree beyond this p-value, and the one that trusts the bars less is taken.
DISAGREEMENT = 0.005
# How far the logarithm of a smoothed weight may change within one error bar of x. The stencil cannot follow more.
STEEPEST_WEIGHTS = 0.25
# A Newton step of s standard errors leaves an error of about s**2 / sqrt(rows). It is the last when that is below this.
LAST_STEP = 0.03
MOST_STEPS = 12
# The share of the stencil's fourth-order term that is counted as its error. It was 0.1 to 0.4 on curves and limits.
STENCIL_ERROR = 0.3
# An uncorrected bias of so many standard errors makes a fit not ok.
TOLERATED_BIAS = 1.0
