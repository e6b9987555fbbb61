_target_: fpzoo_bench.models.defenses.Rescale
name: resize
scale: 0.5 # down by this factor, and up again
