"""Every number that changes an answer or a verdict, with its reason.

Numbers that only set a cost or an efficiency, such as the size of a block or the shape of a proposal, and guards
against rounding stay beside their code.
"""

# --- Limits on input. Each is above what users bring, and below what would take hours or all memory.

MAX_PREDICTORS = 1000
MAX_POPULATION_PREDICTORS = 32
MAX_COMPONENTS = 16
MAX_GRID_POINTS = 10**7
MAX_KEPT_NUMBERS = 10**9
# Squares of such values must not overflow.
MAX_MAGNITUDE = 1e100
# A curve's integral is over this many true predictors at most.
MAX_NOISY = 8
# A covariance between rows is factorised many times in a fit. The second counts each row once for each column in it.
MAX_LINKED_ROWS, MAX_LINKED_VALUES = 6000, 12_000
# Each shared error, or each of its groups, is a parameter.
MAX_SHARED_VALUES = 1000
# A categorical predictor with more levels is likelier a column of names, or meant for `groups`.
MAX_LEVELS = 200
# Parameters that vary between groups, counting each noisy predictor's mean. Their small matrices are written out.
MAX_GROUP_EFFECTS = 9
# Each column with limits or faint readings doubles a row's terms, and the time to compile them.
MAX_LIMITED_COLUMNS = 3
# Limits on x take a closed form in up to so many noisy predictors of a line, and a grid in so many of a curve.
MAX_NOISY_WITH_X_LIMITS, MAX_NOISY_ON_A_GRID = 5, 2

# --- Reading the rows

# Starts, default priors and findings rest on a sample of so many rows, which gives a spread to about 1%.
SAMPLE_ROWS = 4096
# A covariance may be this far from symmetric or from definite, as a correlation, since users round what they save.
ASYMMETRY, INDEFINITENESS = 1e-5, 1e-6
# A bar beyond this many of its column's spreads says nothing of where the row lies, so it must set no scale.
HUGE_BAR = 2

# --- Readings that are not one Gaussian

# In logarithms, in units of its bar: a reading below the first is far from Gaussian. From the second on, a true value
# of 0 is too unlikely to count. From the third on, one Gaussian has its likelihood to a thousandth.
FAINT_READING, NO_PLATEAU, BRIGHT_READING = 3.0, 6.0, 50.0
# No positive true value gives a reading so many bars below 0, even where the bars are somewhat too small.
FAR_BELOW_ZERO = 10.0
# The most terms in a row's likelihood. Further columns keep their mean and variance, as their sum hides the rest.
MOST_PIECES = 130
# Bars follow the readings where a smooth function explains this share of them, and by a chi-square beyond the second.
TREND_OF_BARS, TREND_OF_BARS_CHI2 = 0.15, 21.0
# A blank has a bar of so many of its column's spreads. Its square is the share of a row that it still tells.
BLANK_BAR = 1e3
# A row lies on the wrong side of a soft cut beyond so many widths, which a billion rows reach once.
BEYOND_A_SOFT_CUT = 6.0
# The p-value at which a shared error is said to exceed its stated size, or its groups' x to differ.
SHARED_TOO_LARGE, GROUPS_DIFFER = 1e-4, 0.01
# With a covariance between rows, a curve's bend within the x errors may make this share of a row's variance.
MOST_BEND_SHARE = 0.02

# --- Default priors. They are meant to be too weak to count beside a few rows.

# A Gaussian prior's width, in units of what one row could detect or of the data's own spread.
PRIOR_REACH = 10
# A slope's prior is Student's t of this scale, in standardised units. Its tails let a steeper slope through.
PRIOR_SLOPE, PRIOR_SLOPE_FREEDOM = 2.5, 4.0
# Sigma's is half-normal, with this many times the data's own spread.
PRIOR_SCATTER = 2.5
# A spread's prior is lognormal, within a factor of about e of the data's own.
PRIOR_LOG_SPREAD = 1.0
# Beyond this share the outliers would be the rule, and the two components would swap.
MOST_OUTLIERS = 0.5
# Their search starts well inside that range.
FIRST_OUTLIER_SHARE = 0.1

# A spread between groups has SinhNormal's prior, whose scale is this many times that which reaches the data's own.
PRIOR_SPREAD = 2.0
# Correlations between groups' parameters are uniform up to this, where their root still has a derivative.
MOST_CORRELATION = 0.999

# --- Groups

# A first fit takes so many groups, or else SAMPLE_ROWS rows. It is repeated at most so often, while its scales change.
SAMPLE_GROUPS, FIRST_FITS_OF_GROUPS = 64, 6
# A group's own Gaussian is found to this share of its width, in at most so many steps.
SITE_NEAR_ENOUGH, MOST_SITE_STEPS = 0.1, 14
# They are found again once the noise or the population has moved by this share of what one row could detect.
SITES_STALE = 0.3

# Intercepts are tried for a trend with the groups' mean x from so many groups on, along predictors that have this share
# of their information within groups. It is removed below this p-value.
LEAST_GROUPS_FOR_A_TILT, TILT_SEEN_WITHIN, TILT_CURED = 10, 0.05, 0.016
# The p-value of a finding on groups, and the factor by which they must raise a common parameter's variance for one.
GROUPS_STRAY, GROUPS_DIFFER_BY = 0.001, 2.0

# --- The default population

# Fewer rows cannot tell a mixture's shape.
LEAST_ROWS_FOR_A_MIXTURE = 50
# The Jarque-Bera statistic's 1% point. A line needs a mixture only beyond it, and only where the shape matters.
NOT_NORMAL = 9.21
# On a curve the shape always matters, so less evidence is enough.
NOT_NORMAL_ON_A_CURVE = 4.0
# Bars go with the values beyond this z-score, over what the largest of many correlations has by chance.
BARS_GO_WITH_VALUES = 1.2
# Over more noisy predictors a mixture has too many parameters to pay.
LINE_MIXTURE_PREDICTORS, CURVE_MIXTURE_PREDICTORS = 5, 3
# Three Gaussians leave a line a bias of under 1% of its slope.
LINE_COMPONENTS = 3
# Where limits on x or a cut in y hide a tail, that bias is a standard error from about so many rows on. More then do.
COMPONENTS_FOR_THE_UNSEEN, ROWS_FOR_THE_UNSEEN = 5, 4000
# A curve takes the next number from each of these sizes on, since more rows show more misfit, and for a sharp edge.
CURVE_COMPONENTS, ROWS_FOR_MORE_COMPONENTS = (2, 3, 5, 8), (300, 10_000)
# An edge shows as an excess kurtosis below half a uniform's, or a skewness near an exponential's.
EDGED_KURTOSIS, EDGED_SKEW = -0.6, 1.5

# A population is not sampled beyond so many noisy predictors. An optimum or a pure posterior keeps it up to the second.
MOST_SAMPLED_PREDICTORS, MOST_EXACT_PREDICTORS = 5, 8
# With fewer it is not sampled either, from this many parameters on, where that moves no answer by a fifth of an error:
WIDE_POPULATION = 9
# its least variance is so many standard errors above 0; the noise's over that one, times the predictors for each row,
# is below the second; and the noise has less than this share of x's variance, or y would tell of the population too.
CLEAR_OF_THE_NOISE, POPULATION_IN_DOUBT, MOST_NOISE_SHARE = 6, 0.02, 1 / 3
# One that is integrated out has a prior worth so many rows, which keeps its variances a standard error from 0.
POPULATION_PRIOR_ROWS = 1.0
# It is found to this share of its standard errors. Beyond the second, the fit is not ok.
POPULATION_NEAR_ENOUGH, POPULATION_NOT_FOUND = 0.03, 0.3

# --- Starts

# With heavy tails, a start leaves out rows beyond so many median distances, which Gaussian rows seldom reach.
FAR_ROW = 5
# Beyond so many predictors, random directions are too sparse to find another valley.
MOST_PREDICTORS_TO_SCAN = 5
# So many of the deepest are narrowed down. On 5,000 small designs, that always found the least.
VALLEYS = 4
# Another valley is tried if the scan comes within this factor of the best there: for one predictor and over 32 rows,
# where valleys are wide, and for several, where the scan is sparse.
RIVAL_VALLEY, RIVAL_DIRECTION = 2.0, 3
# An optimum is trusted if its chi-square suits the bars, to this p-value on either side.
SUITS_THE_BARS = 0.001
# Or if it leaves only this share of y's sum of squares, and either lies this near the start, in units of the start,
# or suits the bars roughly.
UNEXPLAINED, NEAR_THE_START, ROUGHLY_SUITS = 0.2, 0.5, 1e-7
# A search that fails, or leaves this share, starts again so often, from the start times random factors of about e.
UNEXPLAINED_WHEN_LOST, RESTARTS = 0.3, 3
# Wiggles are looked for once x's errors, through the curve's slopes, explain this share of y's variance.
MAY_WIGGLE = 0.1
# Eigenvalues of J'J at unit diagonal. Below the first, errors lose digits. Below the second, J itself is rounding.
ENTANGLED, ONLY_ROUNDING = 1e-10, 1e-25

# --- Searches

# Progress is measured over so many iterations, and extended over so many of those stretches.
PROGRESS_STEPS, STRETCHES_AHEAD = 30, 30
# A failed step of least squares is corrected so often, once a search has shown itself hard by taking so many.
STEP_CORRECTIONS, PLAIN_STEPS = 2, 10
# In squared standard errors still to go: a search that can get no further has converged below the first. One that was
# given up while it still moved must be below the second. No step is worth trying below the third.
STUCK_NEAR_ENOUGH, CREEPING_NEAR_ENOUGH, NOT_WORTH_A_STEP = 1e-2, 1e-6, 1e-4
# A search that is stuck at a kink has also converged within this many times the square of its tolerance.
KINK = 1000
# For draws, a mixture's shape is found once so many steps raise the log density by less than this. The other parameters
# are then within about a seventh of an error of where a hundred more would take them.
MIXTURE_STRETCH, MIXTURE_CREEPS = 12, 0.5
# L-BFGS only has to come near. Newton's method goes on from wherever it stops.
MOST_LBFGS_STEPS = 400
# A nearest point takes a few steps. A row that needs more is at a kink or an edge, and is left there.
MOST_PROJECTION_STEPS = 50
# How near the mode must be found, in standard errors. Draws forget it, and error functions hardly feel it.
MODE_AS_AN_ANSWER, MODE_FOR_ERROR_FUNCTIONS, MODE_FOR_SAMPLING = 1e-6, 0.01, 0.05
# The same for a first fit, which only gives a start and scales.
MODE_OF_A_FIRST_FIT, FIRST_LEAST_SQUARES = 1e-4, 0.05
# Rounds in which error functions settle. Least squares goes to its fixed point; a posterior is within its width in two.
ROUNDS_FOR_LEAST_SQUARES, ROUNDS_FOR_A_POSTERIOR = 100, 2

# --- What the data cannot determine

# Predictors are combinations of one another below this singular value, which is rounding in standardised units.
COLLINEAR = 1e-11
# A cloud has no thinnest direction below this likelihood ratio, a 1% test, if its two least variances are this alike.
NO_THINNEST, ROUND = 9.21, 1.3
# A predictor must vary more than its errors alone would make it, by this z-score.
LOST_IN_NOISE_Z = 2
# A curvature's eigenvalue, at unit diagonal, is rounding below these. A user's own likelihood may have fewer digits.
FLAT, FLAT_WITHOUT_SCATTER = 1e-13, 1e-9
# Below minus this it is more than the error of a Hessian by differences, so the point is a saddle.
SADDLE = 1e-6
# A curve explains nothing if a constant does as well, to this p-value.
NO_BETTER_THAN_A_CONSTANT = 0.001
# A parameter is then not determined if its effect on the fit changes by this factor within a standard error.
UNSTEADY_EFFECT = 1.4
# A chi-square is rejected beyond this p-value, if the rows also scatter this many times as far as their bars.
BARS_REJECTED_P, BARS_REJECTED_MISFIT = 0.001, 1.1

# --- Approximations, each checked against the exact density

# How far a quadrature may move the log posterior between its draws. That shifts them by about a twentieth of an error.
QUADRATURE_TOLERANCE = 0.05
# The cheapest rules must do this well for an optimum.
QUADRATURE_FOR_AN_OPTIMUM = 3e-4
# Nodes that do not move are tried only where a typical row's integral should be off by less than this.
STILL_NODES_ERROR = 0.003
# Beyond this, or where a pass would take so long, not even the finest rule gives numbers that are worth its time.
NEARLY_INTEGRATED, NEARLY_INTEGRATED_SECONDS = 0.5, 0.01
# How far a stand-in for all rows may move it. That is near the Monte Carlo error.
STAND_IN_TOLERANCE = 0.02
# Up to this error a stand-in is still worth sampling, if each draw is then weighed by the exact density.
ROUGH_STAND_IN = 0.5
# Those weights must leave this share of the draws effective. None may be so many times the mean, as one is where the
# posterior has a tail that the stand-in lacks.
LEAST_KEPT_SHARE, MOST_WEIGHT = 0.7, 12
# How far a mixture's parameters are held back from following the sampled ones.
FOLLOWING_DAMPING = 0.01  # times rows**0.75, which keeps the loss from a straight step the same at any size

# --- Draws

# R-hat may exceed 1 by this (Vehtari et al. 2021), or by the second over the length of chains that are short.
RHAT_EXCESS, RHAT_OF_SHORT_CHAINS = 0.01, 10
# So many draws must be effective, which gives a 95% interval's ends to a seventh of an error, or this share of few.
LEAST_EFFECTIVE_DRAWS, LEAST_EFFECTIVE_SHARE = 400, 0.1
# The last attempt may have this share of divergent draws, too few to move an interval. Earlier ones may have none.
DIVERGENT_SHARE = 0.001
# With a smaller share of effective draws in tuned coordinates, chains lie on other peaks or run away.
HOPELESS_SHARE = 0.02
# They get no last attempt if a draw is estimated to take this long. And no chain of 1,000 draws on a few thousand rows
# may take longer than the second, which keeps a whole fit to a minute or so.
COSTLY_DRAW_SECONDS, MOST_CHAIN_SECONDS = 2e-4, 12
# Where a draw on all those rows would take this long, that time gives too few. A rough stand-in's draws are then nearer
# to the posterior, though the fit is not ok.
OUT_OF_REACH_SECONDS = 0.04
# A chain that accepts less has a step that is too long for part of the posterior.
LEAST_ACCEPTANCE = 0.5
# A log density this far above the mode's comes from a flaw in the stand-in.
ESCAPED = 3
# While less than this share of Laplace's draws is effective, its proposal is fitted to them anew, at most so often.
GOOD_PROPOSAL, PROPOSAL_REFITS = 0.65, 2
# It is trusted if this share is effective, and if the posterior ends within so many standard deviations along each
# axis: its density there, over the mode's, must be below the last. Weights do not show a tail that no draw reaches.
LEAST_GOOD_PROPOSAL, FAR_TAIL, FAR_TAIL_DENSITY = 0.25, 8.0, 3e-4
# A grid's posterior is summarised by as many draws as NUTS makes.
GRID_DRAWS = 4000
# A grid is too coarse if one value holds this share. Up to so many values are hypotheses, of which any may win.
GRID_PILE, GRID_HYPOTHESES = 0.9, 5

# --- Results

# In standard errors: an optimum, or the end of the draws' 95% interval, is at a bound within this.
OPTIMUM_AT_A_BOUND, DRAWS_AT_A_BOUND = 1e-3, 0.15
# In standard errors: a batch's member, fitted again, is the same within this. Draws differ between machines.
SAME_OPTIMUM, SAME_DRAWS = 1e-3, 0.5
# Orthogonal distances are said to depend on the units once the columns' spreads differ by this factor.
UNLIKE_SPREADS = 100
# A derived quantity has an interval while it is undefined in no more than this share of the draws.
MOST_UNDEFINED_DRAWS = 0.01
# A fit predicts clearly better by this sum of log densities, if that is also so many standard errors.
CLEARLY_BETTER, CLEARLY_BETTER_ERRORS = 4.0, 2.0
# Beyond this shape of their tail, weights cannot stand in for a fit without that unit (Vehtari et al. 2024).
UNRELIABLE_PARETO_K = 0.7
# The p-value below which distances are said not to be normal.
NOT_NORMAL_DISTANCES = 0.01

# --- Calibration. Patterns in the residuals, judged by a z-score and by size: many rows make every flaw significant.

# Fewer rows than this, beyond one for each parameter, show no pattern.
LEAST_SPARE_ROWS = 8
# Patterns are read among the complete rows only if those are this share of all.
MOSTLY_COMPLETE = 0.9
# A row is clear of a cut, or of limits on x, from so many standard deviations of its noise on.
CLEAR_OF_AN_EDGE = 2.5
# Below this mean square, the residuals are only rounding.
ROUNDING = 1e-4
# A row counts less in a pattern once its bar's variance is this many times its column's, as it has no place
# to speak of.
PLACELESS = 4
# Where the scatter grows to one side, a bend needs this much more evidence. Uneven scatter at limits needs
# only this share.
DOUBT_OF_A_BEND, DOUBT_AT_LIMITS = 0.6, 0.8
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

# --- Calibration. The sandwich

# A row that alone fixes a parameter has leverage 1, and its residual of 0 would be scaled without bound.
MOST_LEVERAGE = 0.8
# A row with leverage h takes h (1.5 + 70 / rows) of its variance from the scatter's trend. On lognormal x with noise in
# proportion, that lifts coverage by two to three points at 30 and at 250 rows.
TREND_SHARE, TREND_ROWS = 1.5, 70.0
# The best line through a bend rests on the furthest rows, and on those that the sample lacks. It gets the tails of
# Student's t on as many rows as carry it, but no fewer than these.
LEAST_FREEDOM = 4.0
# A posterior is Student's t, whose variance exceeds its curvature's by about this over the rows. That is not
# added twice.
POSTERIOR_EXCESS = 4.5
# No combination of parameters gets less than this share of the model's variance.
LEAST_FLOOR = 0.25

# --- Calibration. Rows that decide the answer

# So many rows are tried together, as a few alike hide one another. The others must be three times as many.
MOST_DECIDING_ROWS = 5
# Below this influence, a row moves no parameter by half a standard error.
HARMLESS_INFLUENCE = 0.25
# A row is looked at if its squared residual exceeds this, or its leverage this many times the mean, within
# these limits.
SUSPECT_RESIDUAL, SUSPECT_LEVERAGE, SUSPECT_LEVERAGE_RANGE = 9.0, 4.5, (0.15, 0.75)
# Rows with this share of the greatest reach are at one place, as a placeholder with noise puts them.
SAME_PLACE = 0.9
# The leverage that the rows of a crowd have together.
CROWD_LEVERAGE = 0.75
# A second look is taken once the bars are rescaled by this factor, and one row has the influence of half the leverage.
INFLATED_BARS = 2.0
DOMINANT_INFLUENCE = 3.0
# How far they move a parameter, in the other rows' standard errors. It is measured to first order, hence not 3.
DECIDING_MOVE = 2.5
# Rows that move sigma alone must raise its square by this factor, and move it by so many standard errors of Gaussian
# scatter. Heavy tails give a row that does less.
DECIDING_SCATTER, DECIDING_SCATTER_MOVE = 1.5, 15.0
# How far each lies from the others' fit, as a normal score. Noise that grows with x gives a few in a hundred
# samples a last row that moves the slope, but seldom one so far off.
DECIDING_DISTANCE = 5.0
# Scatter that grows towards a row may well have grown further at that row, so that growth is raised to this power.
FURTHER_GROWTH = 1.3
# Far out in x, where the others' fit has this many times the variance of a row, less distance is enough. For a set, it
# is this times the square of its size.
FAR_OUT, FAR_OUT_DISTANCE = 10.0, 2.8

# --- Calibration. The corrected equations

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
# Smoothed bars have so many knots, which follow any usual function of the value.
BAR_KNOTS = 9
ROWS_A_KNOT = 8  # with fewer, a knot pools its neighbours' rows, so that no row sets its own weight
# A bias of half a standard error, squared, is worth its own sentence in the summary.
NOTED_BIAS = 0.25
# Draws with less than this share of their curvature's variance would pass that narrowness on to a corrected answer.
NARROW_DRAWS = 0.85
# A bound presses on a parameter once its transform gives this share of the posterior's precision.
PRESSED_BY_A_BOUND = 0.05
