"""Every number of the default method that was fitted against true retrains.

`python -m benchmarks constants` fits them again on the tuning half of its grid, and ablates each on the other.
"""

# A booster's influence
BOOSTER_GAIN = 1.6  # own pull over its first-order value, since a row goes on to steer later splits
SYMMETRIC_GAIN = 0.9  # the same where one test serves a whole level, and so no node chose it
BOOSTER_NOISE_Z2 = 2.5  # squared z-score, over chance, at which half of a split's contrast is noise
CHANCE_SLOPE = 1.1  # the squared z-score of a split on pure noise, per logarithm of the candidates ...
CHANCE_OFFSET = 4.4  # ... less this
LEAST_CHANCE = 2.3
HOLD_POWER = 0.25
UNCOUNTED = 4.5
CLASS_DISPERSION = 0.6
NOISE_TO_SIGNAL = 0.125
HOLDOUT_DOUBT = 0.05
LATE_Z2 = 2.0  # the median squared z-score of late splits, over chance, from which the rows are counted
SYMMETRIC_LATE_Z2 = 0.7
LATE_DOUBT = 0.1  # of the late rounds' measure, in its logarithm, since they fit some signal too
GUESS_DOUBT = 0.15  # of the formula, likewise, given all the rows. It doubles without them

# A forest's influence
FOREST_GAIN = 1.8  # where thresholds were searched for, and ...
RANDOM_CUT_GAIN = 0.95  # ... where they were drawn
FOREST_GAIN_DOUBT = 0.7  # in its logarithm, from one forest to another
FOREST_NOISE_Z2 = 4.0  # squared z-score past which a split is more signal than noise
FOREST_MEDIAN_Z2 = 3.0  # from which the rows are counted
MOST_LENT = 2 / 3  # of a row's residual, by any one split, before the gain
OWN_ERROR_WEIGHT = 0.7  # of a few rows' own out-of-bag errors, against the formula
BLIND_CUT_GAIN = 2.2
REGRESSION_GAP = 0.75
BLIND_GAIN = 1.2  # with no retained rows, when the forget rows' own leaves look larger than they are

# Node counts without all rows
MADE_UP_WORTH = 0.05  # of a real row, as evidence of where rows go
SHAPE_WORTH = 2.0  # in rows, of a tree's shape as evidence of the same

# Edits
LEAF_WEIGHT = 30.0  # how many retained rows a forget row outweighs when leaves are fitted
LEAF_RIDGE = 0.3  # for each unit of a leaf's curvature
NOISE_SHRINKAGE = 0.0  # of everyone's fitted noise, for each share of the rows that is forgotten
PURE_WEIGHT = 10.0  # how many retained rows a forget row outweighs when thresholds move between pure leaves,
MIXED_WEIGHT = 3.0  # and between mixed ones, which can lose draws instead
VISIBLE_CHANGE = 0.04  # of a booster's leaves, past which thresholds move first
LAST_SPLIT_SHARE = 0.3  # of the moves between two leaves that are taken
MOST_STEP_COST = 1000.0  # rows that one step in a forest may move, for a row with all to lose
MOST_SHARED = 0.3  # of a row's influence, that other rows' steps are not credited with
RIVAL_SHARE = 0.3  # of the votes next door, for a class to inherit a leaf
SIGNAL_AGE = 1.6
SD = 0.4
SOFT = 3.0
DEPTH_LIMIT_Z2 = 2.0
DRAWN_SHARE = 0.85
RATE_GUESS = 0.7
FAR_VARIETY = 4.0
NEAR_VARIETY = 1.1
NEARBY_WEIGHT = 0.75
