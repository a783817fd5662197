library(glmnet)

prepare_input <- function(table, request) list(x = as.matrix(table[unlist(request$numeric)]), y = table[[request$response]])

run_workload <- function(input, request) cv.glmnet(input$x, input$y, nlambda = 100, nfolds = 10)

read_answer <- function(result) list(rmse = sqrt(min(result$cvm)))
