import numpy as np
LAST=[]
class B:
    def spares(self,t): return np.ones(len(t),bool)
def find_background(run, regions):
    LAST.append(regions.anchored_in(regions.tiles[0].whole(regions.tiles.shape)))
    return B()
def background_cost(t): return []
