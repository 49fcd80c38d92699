sandboxd_copy(${SANDBOXD_SHARE}/policies agent.json data.json default.json judge.json regulated.json
              images/agent.json images/data.json images/data.txt images/python.json)
