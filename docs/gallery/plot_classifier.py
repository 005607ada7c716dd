import numpy as np
from simulated import couple_networks, simulate_subject
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import RocCurveDisplay, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

from nilearn_glag import AlignedConnectivity

is_patient = np.arange(40) % 2
subjects = [couple_networks(simulate_subject(volume_count=150)[0], 0.2 + 0.2 * label) for label in is_patient]

pipeline = make_pipeline(AlignedConnectivity("tangent", vectorize=True), LogisticRegression())
scores = cross_val_predict(pipeline, subjects, is_patient, cv=3, method="decision_function")
print(f"Cross-validated AUC: {roc_auc_score(is_patient, scores):.2f}")

display = RocCurveDisplay.from_predictions(is_patient, scores, name="Tangent", plot_chance_level=True)
display.figure_.savefig("roc.png", bbox_inches="tight")
