# A program of its own, so that sbx does not load libarchive at each start, and so that it can be confined.
sandboxd_program(unpack FOLDER ${SANDBOXD_LIBEXEC} SOURCES main.cpp unpacker.cpp USES codec confine PkgConfig::ARCHIVE)
