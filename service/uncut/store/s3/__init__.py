"""A store in an S3 bucket.

botocore finds the endpoint and the credentials, and libcurl signs and sends the calls. boto3 costs
many times the CPU for each call. obstore does not survive a fork, and cannot see an upload's
progress.
"""
