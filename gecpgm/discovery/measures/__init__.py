"""The measures of dependence between columns that the learners share."""
