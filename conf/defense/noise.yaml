_target_: fpzoo_bench.models.defenses.Noise
name: noise
sigma: 0.02 # of Gaussian noise, drawn anew for each evaluation
votes: 9 # evaluations, on most of which a success must hold
