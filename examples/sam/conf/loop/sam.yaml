_target_: sam.fit
rho: 0.05 # how far to look for worse weights; 0 is plain training
