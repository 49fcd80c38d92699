sandboxd_copy(${SANDBOXD_SHARE}/policies agent.json data.json default.json environment.json grading.json gvisor.json
              judge.json microvm.json regulated.json
              images/agent.json images/data.json images/data.txt images/debian.json
              images/grading.json images/grading.txt images/python.json)
