sandboxd_copy(${SANDBOXD_SHARE}/policies default.json data.json judge.json images/python.json images/data.json images/data.txt)
