"""Train one peer with its defaults on a whole training file, and print its error on the test file.

python table_peers.py boosting|catboost|realmlp TRAIN.csv TEST.csv TARGET True|False SEED
"""

import json
import sys

import numpy as np
import pandas as pd


def boosting(x, y, x_test, texts, regresses, seed):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    categories = {name: pd.CategoricalDtype(x[name].value_counts().index[:255].sort_values()) for name in texts}
    for name, dtype in categories.items():
        for frame in (x, x_test):
            frame[name] = frame[name].where(frame[name].isin(dtype.categories)).astype(dtype)
    model = HistGradientBoostingRegressor if regresses else HistGradientBoostingClassifier
    return model(random_state=seed).fit(x, y).predict(x_test)


def catboost(x, y, x_test, texts, regresses, seed):
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = CatBoostRegressor if regresses else CatBoostClassifier
    options = {"random_seed": seed, "thread_count": 1, "verbose": False, "allow_writing_files": False}
    return model(**options).fit(x, y, cat_features=texts).predict(x_test)


def realmlp(x, y, x_test, texts, regresses, seed):
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    medians = x.median(numeric_only=True)  # it takes no empty numbers
    model = RealMLP_TD_Regressor if regresses else RealMLP_TD_Classifier
    trained = model(random_state=seed, n_threads=1, device="cpu").fit(x.fillna(medians), y, cat_col_names=texts)
    return trained.predict(x_test.fillna(medians))


def main():
    name, train_path, test_path, target, regresses, seed = sys.argv[1:]
    x = pd.read_csv(train_path)
    x_test = pd.read_csv(test_path)
    y = x.pop(target).to_numpy()
    y_test = x_test.pop(target).to_numpy()
    texts = list(x.select_dtypes(exclude=["number", "bool"]))
    for frame in (x, x_test):
        frame[texts] = frame[texts].fillna("")

    peer = {"boosting": boosting, "catboost": catboost, "realmlp": realmlp}[name]
    predictions = np.ravel(peer(x, y, x_test, texts, regresses == "True", int(seed)))
    if regresses == "True":
        error = np.sqrt(np.mean((predictions - y_test) ** 2))
    else:
        error = np.mean(predictions != y_test)
    print(json.dumps({"error": float(error)}))


if __name__ == "__main__":
    main()
