sandboxd_library(codec SOURCES crypto.cpp json.cpp lines.cpp text.cpp USES sys OpenSSL::Crypto nlohmann_json::nlohmann_json)
target_include_directories(codec SYSTEM PRIVATE ${UTF8CPP_INCLUDE_DIR})
