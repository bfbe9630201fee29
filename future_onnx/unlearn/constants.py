"""The numbers of the estimate and of the edits that were fitted against true retrains.

`python -m benchmarks constants` fits them again on half of its grid, and ablates each on the other half.
docs/how-it-works.md has the formulas.
"""

# A booster's influence. A split's strength is its squared z-score over the candidate splits to this power:
CANDIDATE_POWER = 0.3
BOOSTER_GAIN = 1.6  # a row's pull over its first-order value, since it goes on to steer later splits
BLIND_GAIN = 1.25  # on that or a forest's, when forget rows alone make their leaves look large
LATE_STRENGTH = 0.52  # of late splits, from which the training rows are counted
RATE_FROM_ANCHORS = 0.7  # the learning rate, over what rows that the model labelled itself make of it
CLASS_DISPERSION = 0.6  # a classifier's squared residuals over its curvature, until rows show it
NOISE_TO_SIGNAL = 0.125  # a regressor's, over the variance of its predictions

# The measured scale. Doubts are standard deviations of its logarithm.
COUNTED_DOUBT = 0.2  # of the formula, when the number of training rows is known
GUESSED_DOUBT = 0.7  # and when it is not
LATE_DOUBT = 0.1  # of the late rounds' measure
SIGNAL_AGE = 1.3  # over rounds times learning rate, the share of that measure which is still signal
SIGNAL_DOUBT = 0.4  # of that share
HOLDOUT_NOISE_POWER = 0.2  # of a split's noise share. A holdout shows the signal, so more may be taken in.

# A forest's influence
FOREST_GAIN = 1.45  # a row's pull over its first-order value, until the bootstrap measures it
LIMITED_GAIN = 1.2  # on that measure, where leaves stopped at a limit on depth or size
RANDOM_CUT_GAIN = 1.2  # in place of FOREST_GAIN, where thresholds were drawn at random
RANDOM_CUT_SEARCH = 0.45  # what their choice adds to a row's share in its leaves
FOREST_NOISE_Z2 = 4.0  # squared z-score past which a split is more signal than noise
FOREST_MEDIAN_Z2 = 3.0  # of all splits, from which the training rows are counted
DRAWN_SHARE = 0.85  # of the most that the votes allow, when they show a small bootstrap
OWN_ERROR_WEIGHT = 0.55  # of a few rows' own out-of-bag errors, against the formula
BLIND_ERROR_WEIGHT = 0.8  # and against the branches around them, where nothing measured the formula
NEARBY_WEIGHT = 0.75  # of those branches against the formula, for a person with many rows

# Node counts without all rows
SHAPE_WORTH = 2.0  # in rows, of a tree's shape as evidence of where rows go
MADE_UP_WORTH = 0.05  # of a made-up row, likewise
CROSS_WORTH = 0.3  # and of a cross of two retained rows
NEAR_VARIETY = 1.2  # how far made-up rows stray from real ones, when they hold others still
FAR_VARIETY = 2.5  # and when they size the nodes for the influence

# A booster's edit
LEAF_WEIGHT = 10.0  # how many retained rows a forget row outweighs
THRESHOLD_WEIGHT = 100.0  # and when thresholds move, given all the rows to hold still
LEAF_RIDGE = 0.3  # for each unit of a leaf's curvature
REGRESSOR_AIM = 0.92  # of the influence, unless a holdout has measured it
BLIND_AIM = 0.75  # the same with no retained rows
STRANGERS_SHARE = 0.6  # of the fit that the anchors lose by their own predictions, which are too sure
VISIBLE_CHANGE = 0.04  # of the leaves, past which thresholds move first

# A forest's edit
PURE_WEIGHT = 10.0  # how many retained rows a forget row outweighs, among pure leaves. Deletions show more.
MIXED_WEIGHT = 2.0  # and among mixed ones, which can pass draws on instead
LAST_SPLIT_SHARE = 0.3  # of the moves between two leaves that are taken
MOST_STEP_COST = 1000.0  # rows that one step may move, for a row with all to lose
MOST_SHARED = 0.3  # of a row's progress, that strangers make too
