"""Many fits of one data set: at many penalties, without each fold, or of many targets."""
