_target_: sam.fit
rho: 0.1 # how far to look for worse weights; 0 is plain training
