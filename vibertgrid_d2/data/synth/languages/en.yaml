# English captions and text templates. Every language file has the same keys.
# "|" separates alternatives, which are sampled uniformly; repeat an alternative to increase its weight.
# A {placeholder} is replaced by its value, which is labeled if the placeholder names a field.
locales: en_US|en_US|en_US|en_GB|en_GB|en_IN|en_AU|en_CA
title: Invoice|Invoice|Tax Invoice|Commercial Invoice|Sales Invoice|Bill|Receipt / Invoice|Service Invoice|Final Invoice|Invoice Summary|Original Invoice
credit_note_title: Credit Note|Credit Memo|Corrected Invoice
title_with_number: "{title} {InvoiceNumber}|{title} No. {InvoiceNumber}|{title} #{InvoiceNumber}|{title}: {InvoiceNumber}|{title} number {InvoiceNumber}|{title} ({code}) no. {InvoiceNumber}"
title_date_suffix: "dated {InvoiceDate}|of {InvoiceDate}|- {InvoiceDate}|issued {InvoiceDate}|from {InvoiceDate}"
dateline: "{city}, {InvoiceDate}|{InvoiceDate}|Date: {InvoiceDate}"
InvoiceNumber: "Invoice Number|Invoice No.|Invoice No|Invoice #|Invoice|Inv. No.|Invoice ID|Number|No.|Bill No.|Document No.|Invoice Ref|Tax Invoice No"
InvoiceDate: Invoice Date|Invoice Date|Date|Date|Date of Issue|Issue Date|Issued|Bill Date|Billing Date|Document Date|Tax Date|Dated
DueDate: Due Date|Due Date|Due|Payment Due|Pay By|Due On|Payment Due Date|Date Due|Payable By
PONumber: "PO Number|P.O. No.|PO #|Purchase Order|PO|Your Order|Order No.|Order Number|Order ID|Customer PO|Your Order Ref"
CustomerID: "Customer ID|Customer No.|Customer Number|Account No.|Account Number|Client ID|Customer #|Client Code|Customer Code|Account #"
order_date: Order Date|Ordered|Date of Order|PO Date|Quote Date|Contract Date
delivery_date: Delivery Date|Ship Date|Shipped|Date of Supply|Service Date|Delivered On|Dispatch Date
billing_period: Billing Period|Period|Service Period|Statement Period
reference: "Delivery Note|Our Ref|Reference|Quote No.|Contract No.|Tracking No.|Project|Job No.|Packing Slip|Policy No.|Transaction ID|Booking No.|Supplier No.|Serial No."
contact: Contact|Salesperson|Attn|Sales Rep|Handled By|Account Manager|Director
payment_terms: Terms|Payment Terms|Payment Method|Payment
payment_terms_values: Net 30|Net 14|Due on receipt|Bank transfer|Credit card|Direct debit|30 days net|2% 10, net 30|PayPal|Cheque
currency: Currency|Invoice Currency
vat_id: "VAT No.|VAT Reg No|Tax ID|VAT ID|GSTIN|ABN|EIN|TIN|VAT Number"
registration_number: Company No.|Reg. No.|Registered No.|DUNS|GLN|Tax Office Ref
phone: Phone|Tel|Tel.|Telephone|Fax|Mobile|T
email: Email|E-mail|E
website: Web|Website|W
bank: Bank|Bank Name|Our Bank
bank_account: Bank Account|Acct No.|Sort Code|Routing No.
account_holder: Account Name|Beneficiary|Payable To|Account Holder
party_name: Name|Company|Company Name
party_address: Address|Postal Address|Street Address
party_number: Number|ID|Code
vendor: From|Seller|Vendor|Supplier|Sold By|Bill From|Issued By|Remit To|Service Provider
customer: To|Customer|Client|Buyer|Sold To|Recipient|Customer Details|Prepared For
bill_to: Bill To|Billed To|Invoice To|Billing Address|Invoice Address|Bill To Address
ship_to: Ship To|Deliver To|Shipping Address|Delivery Address|Consignee|Site Address
bill_and_ship_to: Bill and Ship To|Billing and Shipping Address|Invoice and Delivery Address
section_title: Details|Summary|Items|Payment Details|Notes|Charges|Order Details|Remarks|Totals|Tax Summary
line_number: "#|No.|Item|Pos.|Line"
sku: SKU|Item No.|Code|Part No.|Product ID|HSN
description: Description|Item|Product|Service|Details|Particulars|Item Description
quantity: Qty|Quantity|Units|Hours|Qty.
units: pcs|ea|h|kg|box|month|day
unit_price: Unit Price|Price|Rate|Price Each|Unit Cost|Net Price
tax_rate: VAT %|Tax %|Tax Rate|VAT|GST
line_total: Amount|Total|Line Total|Net Amount|Ext. Price|Total Price
goods_total: Items Total|Goods Total|Total of Lines|Merchandise
discount: Discount|Rebate|Promotion|Total Allowances|Coupon
shipping: Shipping|Delivery|Freight|Shipping & Handling|Postage|Total Charges|Service Fee
Subtotal: Subtotal|Subtotal|Sub Total|Net Total|Total Net|Total excl. VAT|Net Amount|Total Before Tax|Taxable Amount|Amount excl. Tax
TotalTax: Tax|VAT|VAT {tax_rate}|Sales Tax ({tax_rate})|Total Tax|Tax Amount|GST {tax_rate}|VAT Total|VAT @ {tax_rate}|Total VAT
tax_per_rate: VAT {tax_rate}|Tax at {tax_rate}|GST {tax_rate}
tax_included: of which|includes|incl.
TotalAmount: Total|Total|Grand Total|Invoice Total|Total Amount|Total incl. VAT|Total {currency}|Gross Amount|Total for this invoice|Invoice Amount|Gross Total|Total ({currency})
balance_due: Balance Due|Amount Due|Total Due|Amount Payable|Please Pay|To Pay|Outstanding|Total Amount Due
amount_paid: Amount Paid|Paid|Deposit|Payments Received|Less Prepayment|Paid by card on {other_date}|Advance Payment
previous_balance: Previous Balance|Last Invoice|Credit Limit
carried_forward: Carried Forward|Page Total|Balance c/f
page_label: Page {page_number} of {page_count}|Page {page_number}|{page_number}/{page_count}|Page {page_number} / {page_count}
products: Office chair|Consulting|Web hosting|Printer paper|Maintenance|Software licence|USB cable|Laptop stand|Design work|Cleaning service|Steel bolts|Coffee beans|Training session|Monthly subscription|Car rental|Toner cartridge|Installation|Travel expenses|Storage|Safety gloves|Insurance premium|Monitor|Support plan|Desk lamp|Hotel room|Repair|Data transfer|Oak shelf
product_variants: large|black|premium|basic|refill|per user|on site|annual|set of 4|500 g|2 m|A4|Pro|XL
item_notes: Serial no. {reference}|{billing_period}|Delivered {delivery_date}|Contract {reference}|Includes a fee of {other_amount}|Order of {order_date}
opening_sentences: "Dear {contact},|Thank you for your order of {order_date}.|We invoice the following goods and services.|This invoice covers {billing_period}.|As agreed in quote {reference}, we charge as follows.|Please quote customer number {CustomerID} in all correspondence.|Your order {PONumber} was shipped on {delivery_date}."
closing_sentences: "Thank you for your business!|Please pay {balance_due} by {DueDate}.|Payment is due by {DueDate}.|Please quote {InvoiceNumber} with your payment.|Make cheques payable to {VendorName}.|A late fee of {other_amount} applies after 30 days.|{balance_due} will be debited from your account on {DueDate}.|Goods remain our property until paid in full.|Take 2% ({cash_discount}) off if you pay by {other_date}.|Questions? Call {phone} or write to {email}.|All prices are in {currency}.|Your next bill is on {other_date}.|This document is valid without a signature.|Returns are accepted within 14 days of delivery."
sign_off: Kind regards|Yours sincerely|Authorised signature for
