_target_: fpzoo_bench.models.defenses.Jpeg
name: jpeg
quality: 75
