"""The fitted constants of the model and of the incident state machine. They are the same for every series.

docs/detection.md lists what removing each one costs. A "scale" is a mean absolute error, which is 0.8 standard
deviations for normal noise. A duration is counted in steps of at most MAX_STEP_MS unless it is called clock time.
"""

from streamrcf.time_units import DAY_MS, HOUR_MS, MINUTE_MS

# Time

# Points further apart each count as this long, so that a short duration still spans several points.
MAX_STEP_MS = 2.5 * MINUTE_MS
# In intervals: a longer gap is missing data, which is not interpolated and does not change the interval.
MAX_GAP_INTERVALS = 4.0
# A condition that holds for this long is no transient.
LASTING_MS = 30.0 * MINUTE_MS
# In points: no point is judged before the scales rest on this many, and no scale is averaged over fewer.
WARM_UP_POINTS = 100.0

# Reference

# In clock time: the memory of the level. An excursion that lasts this long becomes the new normal.
LEVEL_MEMORY_MS = 1.0 * DAY_MS
# In points: the least memory of the level, so that for daily points it spans two weeks.
LEVEL_MEMORY_POINTS = 14.0
# In scales: two forecasts that differ by this much cast half a vote on which is better. It bounds one bin's influence.
VOTE_SCALES = 10.0
# In clock time: how early or late a job can start.
JOB_TOLERANCE_MS = 45.0 * MINUTE_MS
# In days of the last seven, or weeks of the last three: an abrupt event that recurs this often is a job.
JOB_RECURRENCES = 3.0
# In a series with abrupt steps in a larger share of its bins, they recur by chance and none is a job.
MAX_ABRUPT_SHARE = 0.08
# As a fraction of its size: how much a recurring event can vary and still be the same event.
SIZE_TOLERANCE = 0.33
# The autocorrelation of the residual that establishes a cycle.
MIN_CYCLE_CORRELATION = 0.5
# In periods: the memory of a cycle's shape, short enough to follow a period that is not exact.
CYCLE_MEMORY_PERIODS = 4.0

# Forecast

# In clock time: the memory of the scales, long enough that one incident hardly changes them.
SCALE_MEMORY_MS = 3.0 * DAY_MS
# In scales: half the width of the normal range for light-tailed noise. No error is learned beyond the range.
RANGE_SCALES = 5.2
# As a fraction of the mean scale: the least scale at any level or hour, where the fit rests on extrapolation.
MIN_RELATIVE_SCALE = 0.2
# In counts: the least scale of a series of whole numbers, so that a change by one or two is no alert.
MIN_INTEGER_SCALE = 0.3
# As a fraction of the level: the least scale of a series that accumulates or mostly repeats, such as disk space.
MIN_STOCK_SCALE = 2e-4
# As a fraction of its large jumps: the least scale of a series that is mostly constant, and so shows no noise.
MIN_IDLE_SCALE = 0.02
# Per point: how fast the gain of the tracker adapts. It is also the least gain.
GAIN_STEP = 0.02
# In points: after this many outliers on one side, the tracker moves to the new level at once.
SHIFT_POINTS = 8.0
# In points: the memory of what is typical of the forest's distance, and of the level in its features.
TYPICAL_POINTS = 300.0

# Peaks

# Only the largest value of a statistic in each block counts as a peak, since one incident has many large values.
PEAK_BLOCK_MS = 60.0 * MINUTE_MS
# How long a peak is remembered.
PEAK_MEMORY_MS = 7.0 * DAY_MS
# The typical jump is the peak of this rank: a few incidents do not raise it, and a heavy tail does.
JUMP_PEAK_RANK = 8.0
# The same for the level, drift and volatility, whose peaks are fewer because they last longer.
SLOW_PEAK_RANK = 3.0
# In scales: the least typical peak of the jump and the level, which is about that of normal noise.
MIN_PEAK_SCALES = 3.2

# Evidence

# In typical peaks: the jump that alerts.
JUMP_THRESHOLD = 2.6
# The memory of the short mean of the residual, which opens shifts and ramps.
LEVEL_WINDOW_MS = 5.0 * MINUTE_MS
# In typical peaks: the short mean that alerts.
LEVEL_THRESHOLD = 2.0
# A change of this fraction of the level has the level's full score, a smaller one less, and a halving more.
FULL_RELATIVE_SIZE = 0.27
# The memory of the long mean of the residual, which finds a shift that is within the noise.
DRIFT_WINDOW_MS = 3.0 * HOUR_MS
# The memory of the mean error, which finds a rise of the variance.
VOLATILITY_WINDOW_MS = 20.0 * MINUTE_MS
# In typical peaks: the volatility, flatline, outage or missing activity that alerts. Drift needs its square.
SLOW_THRESHOLD = 2.7
# In scales: the least typical peak of the drift, so that a shift of under about one scale never alerts.
MIN_DRIFT_PEAK = 0.2
# In scales: the least typical peak of the volatility above 1, so that noise must nearly triple to alert.
MIN_VOLATILITY_PEAK = 0.6
# In a series with a smaller share of zeros, each zero is full evidence of an outage.
RARE_ZERO_SHARE = 3e-4

# Novelty and context

# The forest's recent distance that alerts in a mature series of noise with a point a minute.
NOVELTY_THRESHOLD = 4.0
# In points: the memory of the recent distance.
NOVELTY_POINTS = 5.5
# In scales: a point nearer than this to both its forecast and its reference is mere noise, whatever its distance.
NOVELTY_GATE_SCALES = 6.0
# As a fraction of the series' range: the excess over all earlier values that alerts.
RECORD_THRESHOLD = 0.07
# The most by which a heavy tail raises the thresholds of novelty and jump.
MAX_TAIL_FACTOR = 5.0
# In its first day, before it has seen each hour, the thresholds of a series are this many times as high.
FIRST_DAY_FACTOR = 5.0
# In points: the thresholds of a series with n points are 1 + YOUTH_POINTS / n times as high.
YOUTH_POINTS = 40.0

# Several columns

# The excess distance that alerts, per square root of the column count.
JOINT_NOVELTY_THRESHOLD = 4.0
# In typical peaks per square root of the column count: the summed jumps that alert.
JOINT_JUMP_THRESHOLD = 1.1
# In typical peaks: the most that one column adds to that sum.
MAX_COLUMN_JUMP = 5.0
# The thresholds of a single column rise with this power of the column count.
COLUMN_COUNT_EXPONENT = 1.0
# As a multiple of its second largest jump: the jump of a single column that alerts among any number of columns.
LONE_JUMP_THRESHOLD = 5.0

# Forest

# In points: the newest points are no neighbors, or an incident would vouch for itself.
RECENT_POINTS = 24.0
# In standard deviations of the distance: the novelty that alerts with a fixed shingle.
FIXED_SHINGLE_THRESHOLD = 6.0
# A feature is scaled by its peak of this rank among the blocks of the window.
FEATURE_PEAK_RANK = 4.0
# Per fit: how far, in logarithm, a feature's scale tightens towards a smaller peak, so that it outlasts the window.
FEATURE_TIGHTENING = 0.125

# Excursions and incidents

# In scales: the least deviation that keeps an excursion open.
HOLD_SCALES = 2.3
# An excursion stays open while this fraction of its deviation remains, which is hysteresis against flapping.
HOLD_FRACTION = 0.5
# How long a series must be normal for its incident to resolve.
RECOVERY_MS = 8.0 * MINUTE_MS
# In normal points: the recovery that one abnormal point undoes. A weak excursion takes up to this many times as long.
RECOVERY_SETBACK = 3.0
# After a resolution, a brief deviation is suppressed for up to this long.
SUPPRESSION_MS = 2.9 * HOUR_MS
# As a multiple of the resolved incident's deviation: the largest that is suppressed, just after the resolution.
SUPPRESSION_FACTOR = 0.6
# As a multiple of the deviation at the last alert: a jump to this size fires again at once.
WORSE_FACTOR = 8.0
# The weights of size in the severity, at the start of an excursion and once it has lasted LASTING_MS.
BRIEF_IMPACT = 0.7
LASTING_IMPACT = 0.9
