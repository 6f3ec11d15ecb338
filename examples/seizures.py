"""Tell a seizure from the time before it, on seizures that the model has never seen, with electrodes lost.

python examples/seizures.py FOLDER, where FOLDER holds Kramer's ECoG files, sz1_pre.dat to sz8_ict.dat.
"""

import sys

from sklearn.model_selection import GroupKFold

from rvnn import RVNNClassifier
from rvnn.datasets import damage_recordings, load_kramer_ecog

data = load_kramer_ecog(sys.argv[1], window=100)
broken = damage_recordings(data.X, lost_channels=0.3, spikes=0.01, random_state=0)

for train, test in GroupKFold(4).split(data.X, groups=data.groups):
    model = RVNNClassifier(random_state=0).fit(data.X[train], data.y[train], groups=data.groups[train])
    intact, damaged = (model.score(X[test], data.y[test]) for X in (data.X, broken))
    print(f"Seizures {sorted(set(data.groups[test].tolist()))}: accuracy {intact:.3f} intact, {damaged:.3f} damaged")
