"""Recognise the activities of new people from damaged motion sensors, and find the sensors that matter.

python examples/activities.py FOLDER, where FOLDER holds Daily and Sports Activities, a01/p1/s01.txt and its like.
"""

import sys

from sklearn.model_selection import GroupShuffleSplit

from rvnn import RVNNClassifier
from rvnn.datasets import damage_recordings, load_daily_sports

data = load_daily_sports(sys.argv[1])
X = damage_recordings(data.X, lost_channels=0.2, gaps=0.3, spikes=0.01, random_state=0)
train, test = next(GroupShuffleSplit(1, test_size=0.25, random_state=0).split(X, groups=data.groups))

model = RVNNClassifier(random_state=0).fit(X[train], data.y[train], groups=data.groups[train])
print(f"New subjects: accuracy {model.score(X[test], data.y[test]):.3f}")

importance = model.feature_importance(X[test][::10], data.y[test][::10])
print("The costliest channels to lose:", ", ".join(data.channels[place] for place in importance.argsort()[:-4:-1]))
