from pcnn_triton.cloud import Cloud
from pcnn_triton.convolution import conv
from pcnn_triton.extension import extend
from pcnn_triton.field import Field
from pcnn_triton.grid import Grid
from pcnn_triton.restriction import restrict
