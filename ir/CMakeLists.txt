logos_level(ir)
