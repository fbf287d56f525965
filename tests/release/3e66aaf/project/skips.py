DTYPE = "_COMPLEX32"

skip_dict = {"check_mixed.py": (DTYPE, "test_absent"), "check_green.py": None}
