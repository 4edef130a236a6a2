"""Fitted estimators of scikit-learn, XGBoost and LightGBM."""
