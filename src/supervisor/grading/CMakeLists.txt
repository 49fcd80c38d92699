sandboxd_library(supervisor_grading
  SOURCES checker.cpp comparer.cpp evaluator.cpp grader.cpp scorecard.cpp
  USES supervisor_run)
