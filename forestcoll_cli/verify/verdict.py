OUT_OF_PLACE = "out of place"
