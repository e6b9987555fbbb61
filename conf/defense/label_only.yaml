_target_: fpzoo_bench.models.defenses.LabelOnly
name: label_only
