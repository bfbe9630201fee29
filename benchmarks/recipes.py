"""How each model is trained, and what its own library offers in place of unlearning."""

from typing import Any

import numpy as np

from tests.zoo.trainers import make_estimator

_SUBSAMPLED = {"max_depth": 8, "learning_rate": 0.1, "subsample": 0.8, "colsample_bytree": 0.8}
_OBJECTIVES = {
    "l1": {},
    "quantile": {"alpha": 0.75},
    "huber": {},
    "poisson": {},
    "tweedie": {},
    "gamma": {},
}
RECIPES = {
    "forest": ("forest", {}),
    "forest12": ("forest", {"max_depth": 12}),
    "forest-leaf5": ("forest", {"min_samples_leaf": 5, "max_features": 0.5}),
    "extra": ("extra", {"min_samples_leaf": 3}),
    "extra-grown": ("extra", {"n_estimators": 50}),
    "forest-drawn30": ("forest", {"max_samples": 0.3}),
    "forest-balanced": ("forest", {"max_depth": 10, "class_weight": "balanced"}),
    "forest-light": ("forest", {"n_estimators": 50, "max_features": 0.3}),
    "forest-shallow": ("forest", {"n_estimators": 60, "max_depth": 9, "max_features": 0.3}),
    "gbdt": ("gbdt", {"max_depth": 5, "n_estimators": 80, "max_features": 0.5}),
    "gbdt-l1": ("gbdt", {"max_depth": 5, "loss": "absolute_error", "max_features": 0.5}),
    "gbdt-huber": ("gbdt", {"max_depth": 5, "loss": "huber", "max_features": 0.5}),
    "hist": ("hist", {"max_iter": 150, "early_stopping": False}),
    "catboost": ("catboost", {"iterations": 300, "learning_rate": 0.1}),
    "lightgbm-30": ("lightgbm", {"n_estimators": 30}),
    "lightgbm-100": ("lightgbm", {}),
    "lightgbm-bagged": ("lightgbm", {"n_estimators": 200, "subsample": 0.6, "subsample_freq": 1}),
    "lightgbm-balanced": ("lightgbm", {"n_estimators": 150, "class_weight": "balanced"}),
    **{
        f"lightgbm-{objective}": ("lightgbm", {"n_estimators": 200, "objective": objective, **more})
        for objective, more in _OBJECTIVES.items()
    },
    "xgboost-slow": ("xgboost", {"n_estimators": 300, "learning_rate": 0.05, "max_depth": 5}),
    "xgboost-deep": ("xgboost", {"n_estimators": 150, **_SUBSAMPLED}),
    "xgboost-weighted": ("xgboost", {"scale_pos_weight": 4, "learning_rate": 0.15}),
    "xgboost-l1": ("xgboost", {"objective": "reg:absoluteerror", "learning_rate": 0.15}),
    "xgboost-tweedie": ("xgboost", {"objective": "reg:tweedie", "learning_rate": 0.1}),
    "forest-30": ("forest", {"n_estimators": 30}),
    "lightgbm": ("lightgbm", {"n_estimators": 300, "num_leaves": 63}),
    "lightgbm-chains": ("lightgbm", {"max_cat_threshold": 128, "min_data_per_group": 5, "cat_smooth": 1}),
    "xgboost": ("xgboost", {}),
    "xgboost-20": ("xgboost", {"n_estimators": 20}),
    "xgboost-50": ("xgboost", {"n_estimators": 50, "learning_rate": 0.1}),
    "xgboost-500": ("xgboost", {"n_estimators": 500, "learning_rate": 0.1}),
    "xgboost-1500": ("xgboost", {"n_estimators": 1500, **_SUBSAMPLED}),
    "xgboost-8000": ("xgboost", {"n_estimators": 8000, "max_depth": 2, "learning_rate": 0.02}),
}


def fit(recipe: str, features: np.ndarray, labels: np.ndarray, seed: int, **changes: Any) -> Any:
    """Train a regressor on float labels and else a classifier, on every core unless `changes` say not."""
    trainer, settings = RECIPES[recipe]
    extra = {"categorical_feature": list(range(features.shape[1]))} if recipe == "lightgbm-chains" else {}
    cores = {} if trainer in ("gbdt", "hist", "catboost") else {"n_jobs": -1}
    estimator = make_estimator(trainer, labels.dtype.kind == "f", seed, **cores | settings | changes)
    return estimator.fit(features, labels, **extra)


def refresh(fitted: Any, features: np.ndarray, labels: np.ndarray) -> Any:
    """Return XGBoost's booster with its leaves recomputed on these rows."""
    import xgboost

    booster, rows = fitted.get_booster(), xgboost.DMatrix(features, labels)
    settings = fitted.get_xgb_params() | {"process_type": "update", "updater": "refresh", "verbosity": 0}
    return xgboost.train(settings, rows, booster.num_boosted_rounds(), xgb_model=booster)


def refit(fitted: Any, features: np.ndarray, labels: np.ndarray) -> Any:
    """Return LightGBM's booster with its leaves recomputed on these rows, keeping nothing of the old ones."""
    return fitted.booster_.refit(features, labels, decay_rate=0.0)
