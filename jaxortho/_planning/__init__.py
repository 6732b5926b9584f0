"""The defaults: from a model's options and an overview of the data to a problem, with its start and priors."""
