# SEAL's own version file accepts one minor release alone, so the range is checked here.
find_package(SEAL REQUIRED)
if(SEAL_VERSION VERSION_LESS 4.1 OR SEAL_VERSION VERSION_GREATER_EQUAL 4.5)
  message(FATAL_ERROR "obliq needs SEAL 4.1 to 4.4, and found ${SEAL_VERSION}")
endif()
