sandboxd_library(audit SOURCES audit_log.cpp audit_reader.cpp recovery.cpp segments.cpp USES codec loop)
