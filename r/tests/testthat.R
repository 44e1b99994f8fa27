library(testthat)
library(calldensityr)

test_check("calldensityr")
