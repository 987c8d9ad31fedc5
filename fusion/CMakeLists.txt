logos_level(fusion USES ir frontend)
