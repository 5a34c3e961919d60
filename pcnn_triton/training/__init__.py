"""Training, run folders, evaluation and prediction. Libraries of the `app` extra load only when they are used."""
