"""One back end for each family of formats. Each gives a `Header`, and the pixels of one level.

All of them return the samples that the file stores: ICC profiles and EXIF rotation are not
applied. Transparent pixels and absent tiles come back white. Labels, macro images and
descriptions are never passed on.
"""
