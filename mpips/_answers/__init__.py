"""Using a trained model, without MPI: predictions and scores."""
