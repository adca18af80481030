"""How `AutoGECClassifier` builds its candidates from the sub-model layer, and tries them."""
